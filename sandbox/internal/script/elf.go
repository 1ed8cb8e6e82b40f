//go:build linux

package script

import (
	"debug/elf"
	"runtime"
)

const (
	// The file is one segment: headers, the interpreter, then the program.
	loadAddress = 0x10000000
	codeOffset  = 0x100
	codeSize    = 0x100
	programBase = loadAddress + codeOffset + codeSize

	headerSize        = 64
	programHeaderSize = 56
)

// interpreterCode returns the interpreter's machine code, and whatever follows it in this binary.
func interpreterCode() *[codeSize]byte

// ELF returns a static executable that runs a program made with New.
func (p *Program) ELF() []byte {
	program := p.Bytes()
	size := uint64(codeOffset + codeSize + len(program))
	machine := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]
	file := make([]byte, codeOffset, size)
	copy(file, encode(elf.Header64{
		Ident:   [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:    uint16(elf.ET_EXEC),
		Machine: uint16(machine),
		Version: uint32(elf.EV_CURRENT),
		Entry:   loadAddress + codeOffset,
		Phoff:   headerSize, Ehsize: headerSize, Phentsize: programHeaderSize, Phnum: 2,
	}))
	copy(file[headerSize:], encode([]elf.Prog64{
		{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W | elf.PF_X), Vaddr: loadAddress, Filesz: size, Memsz: size, Align: 0x10000},
		{Type: uint32(elf.PT_GNU_STACK), Flags: uint32(elf.PF_R | elf.PF_W)},
	}))
	return append(append(file, interpreterCode()[:]...), program...)
}
