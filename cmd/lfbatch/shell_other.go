//go:build !linux

package main

func (*shellCommand) Run() error { return errNeedsLinux }

func (*diffCommand) Run() error { return errNeedsLinux }
