package main

type serveCommand struct {
	socketFlag
	Group        string `help:"Let this group open the socket too. Its members are then as good as root." placeholder:"NAME"`
	MaxSandboxes int    `help:"How many sandboxes may run at once (default: 1000)." placeholder:"N"`
}

type socketFlag struct {
	Socket string `help:"The daemon's socket (default: /run/lfbatch.sock)." env:"LFBATCH_SOCKET" placeholder:"PATH"`
}
