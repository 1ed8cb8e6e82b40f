package main

type doctorCommand struct {
	Fix bool `help:"Get a working CRIU into the state folder, if this machine has none."`
	tableFlags
}

type gcCommand struct{ tableFlags }
