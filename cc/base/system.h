// All that the library needs of the operating system beyond POSIX.
//
// system.cc has a side for Linux and a portable side, which macOS uses. Compiling that one file
// with -DTFS_PORTABLE selects the portable side on Linux too. tf_serialize/_native/system.py is
// the same seam for Python.

#ifndef TFS_CC_BASE_SYSTEM_H_
#define TFS_CC_BASE_SYSTEM_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace tfs {

// Whether the portable side was compiled.
bool IsPortable();

// How many CPUs the process may use, by its affinity and its container's quota. At least 1.
int AvailableCpus();

// Whether the CPU is an Arm with the CRC32 instructions.
bool HasArmCrc();

// Names the calling thread, for debuggers and profilers. A name has at most 15 bytes.
void NameThisThread(const char* name);

struct AddressRange {
  uintptr_t start, end;
};

// The parts of the process's memory that are files, in order. Empty if the system does not tell.
std::vector<AddressRange> FileMappings();

// The most bytes to ask of one read or write. Linux moves no more, and macOS refuses 2 GiB.
inline constexpr size_t kMaxTransferBytes = 0x7FFFF000;

// One that has failed may still have taken some blocks.
enum class Reservation { kMade, kFailed, kNotTried };

// Allocates a file's blocks ahead of the writes, where that makes them faster, and leaves its size
// as it is. Truncating gives the blocks back.
Reservation ReserveBlocks(int descriptor, uint64_t offset, uint64_t size);

// Sets the disk to work on these bytes, without waiting. Only a sync reports what goes wrong.
void StartWriteback(int descriptor, uint64_t offset, uint64_t size);

// Waits until a file or a folder is on the disk, past the drive's cache. False comes with an errno.
bool SyncFile(int descriptor);

// The same for a file's bytes and size alone.
bool SyncData(int descriptor);

// Whether names that differ only in case mean the same file in this folder, which must exist.
bool IgnoresCase(const char* folder);

// Whom a file's ACL names, and whether they may read. The result serves only to compare two files.
std::string AclReaders(const char* path);

// Takes away an ACL that a file's mode does not limit, as on macOS. Returns false, and does
// nothing, on a system where the mode does limit it.
bool DropUnlimitedAcl(const char* path);

}  // namespace tfs

#endif  // TFS_CC_BASE_SYSTEM_H_
