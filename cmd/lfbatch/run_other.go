//go:build !linux

package main

func isolate() error { return errNeedsLinux }
