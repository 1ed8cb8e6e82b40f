// Package server offers sandboxes over HTTP and JSON on a unix socket. openapi.yaml describes the requests, and
// package client makes them. It runs on Linux only.
//
// Two kinds of lock keep the family tree consistent. Each sandbox has a turn, which is held for the whole of an
// operation that changes it. One mutex guards what requests read, and is never held while the engine works, so a slow
// operation delays only those on the same sandbox.
package server
