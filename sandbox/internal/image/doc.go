// Package image turns a container image into one folder that can be an overlay's bottom layer.
//
// An image comes from a registry, an OCI layout or a `docker save` archive. Its layers are fetched, checked against
// their digests and only then unpacked, one over the other. The cache holds:
//
//	HEX/root/       the files of the image with that digest
//	HEX/config.json how it starts
//	names/          links from registry references to HEX, for use offline
//	partial/        the one image being unpacked, by whoever holds the lock on the cache
package image
