//go:build !linux

package main

func (*serveCommand) Run() error { return errNeedsLinux }
