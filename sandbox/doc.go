// Package sandbox starts containers and forks them while they run.
//
// A Snapshot is inert: the processes, memory and files of a container at one instant. A Container is live and must
// be closed. Any number of containers can be forked from one snapshot; they share its memory and files until they
// write to them.
//
// The package needs Linux and root. Call Isolate first: it moves the program into private pid and mount namespaces,
// so that no process or mount outlives it, however it ends.
package sandbox
