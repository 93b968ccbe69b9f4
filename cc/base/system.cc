#include "cc/base/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <memory>

#if defined(__linux__) && !defined(TFS_PORTABLE)

#include <linux/limits.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "cc/base/bytes.h"

namespace tfs {
namespace {

auto OpenText(const char* path) {
  const auto close = [](FILE* file) { std::fclose(file); };
  return std::unique_ptr<FILE, decltype(close)>(std::fopen(path, "re"), close);
}

int ReadCpuQuota() {
  const auto file = OpenText("/sys/fs/cgroup/cpu.max");
  long quota, period;
  const bool limited =
      file != nullptr && std::fscanf(file.get(), "%ld %ld", &quota, &period) == 2 && period > 0;
  return limited ? (quota + period - 1) / period : INT_MAX;
}

}  // namespace

bool IsPortable() { return false; }

int AvailableCpus() {
  static const int quota = ReadCpuQuota();
  cpu_set_t cpus;
  const int allowed = sched_getaffinity(0, sizeof(cpus), &cpus) == 0
                          ? CPU_COUNT(&cpus)
                          : sysconf(_SC_NPROCESSORS_ONLN);
  return std::max(std::min(allowed, quota), 1);
}

bool HasArmCrc() {
#if defined(__aarch64__)
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
#else
  return false;
#endif
}

void NameThisThread(const char* name) { pthread_setname_np(pthread_self(), name); }

std::vector<AddressRange> FileMappings() {
  const auto maps = OpenText("/proc/self/maps");
  // A line has a range, rights, an offset, a device, an inode and a name.
  constexpr char kLine[] = "%" SCNxPTR "-%" SCNxPTR " %*s %*s %*s %" SCNu64 "%*[^\n]";
  std::vector<AddressRange> ranges;
  uintptr_t start, end;
  uint64_t inode;
  while (maps != nullptr && std::fscanf(maps.get(), kLine, &start, &end, &inode) == 3) {
    if (inode != 0) ranges.push_back({start, end});
  }
  return ranges;
}

Reservation ReserveBlocks(int descriptor, uint64_t offset, uint64_t size) {
  // ext4 and XFS write faster into blocks that they have allocated at once.
  struct statfs system;
  const bool helps = fstatfs(descriptor, &system) == 0 &&
                     (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC);
  if (!helps) return Reservation::kNotTried;
  const bool made = fallocate(descriptor, FALLOC_FL_KEEP_SIZE, offset, size) == 0;
  return made ? Reservation::kMade : Reservation::kFailed;
}

void StartWriteback(int descriptor, uint64_t offset, uint64_t size) {
  sync_file_range(descriptor, offset, size, SYNC_FILE_RANGE_WRITE);
}

bool SyncFile(int descriptor) { return fsync(descriptor) == 0; }

bool SyncData(int descriptor) { return fdatasync(descriptor) == 0; }

bool IgnoresCase(const char*) { return false; }

std::string AclReaders(const char* path) {
  struct Entry {
    uint16_t tag, rights;
    uint32_t who;
  };
  // Entries with a lower tag are for users and groups. The rest repeat the mode.
  constexpr uint16_t kMaskTag = 0x10, kRead = 4;
  constexpr ssize_t kHeaderBytes = 4, kEntryBytes = sizeof(Entry);
  Buffer acl;
  const ssize_t size =
      getxattr(path, "system.posix_acl_access", acl.Reserve(XATTR_SIZE_MAX), XATTR_SIZE_MAX);
  std::vector<Entry> named;
  for (ssize_t at = kHeaderBytes; at + kEntryBytes <= size; at += kEntryBytes) {
    Entry entry = Load<Entry>(acl.data() + at);
    entry.rights &= kRead;
    if (entry.tag < kMaskTag) named.push_back(entry);
  }
  return std::string(BytesOf(named));
}

bool DropUnlimitedAcl(const char*) { return false; }

}  // namespace tfs

#else  // The portable side.

#if defined(__APPLE__)
#include <sys/acl.h>
#endif

namespace tfs {

bool IsPortable() { return true; }

int AvailableCpus() { return std::max<int>(sysconf(_SC_NPROCESSORS_ONLN), 1); }

bool HasArmCrc() {
  // The compiler defines this if every CPU that it builds for has them, as all of Apple's do.
#if defined(__ARM_FEATURE_CRC32)
  return true;
#else
  return false;
#endif
}

std::vector<AddressRange> FileMappings() { return {}; }

Reservation ReserveBlocks(int, uint64_t, uint64_t) { return Reservation::kNotTried; }

void StartWriteback(int, uint64_t, uint64_t) {}

bool SyncFile(int descriptor) {
#if defined(F_FULLFSYNC)
  // On macOS, fsync() leaves the bytes in the drive's cache. It is all that some file systems have.
  if (fcntl(descriptor, F_FULLFSYNC) == 0) return true;
  if (errno != ENOTSUP && errno != ENOTTY && errno != EINVAL) return false;
#endif
  return fsync(descriptor) == 0;
}

bool SyncData(int descriptor) { return SyncFile(descriptor); }

#if defined(__APPLE__)

void NameThisThread(const char* name) { pthread_setname_np(name); }

bool IgnoresCase(const char* folder) { return pathconf(folder, _PC_CASE_SENSITIVE) == 0; }

namespace {

template <typename T>
auto OwnedAclPart(T* part) {
  return std::unique_ptr<T, int (*)(void*)>(part, acl_free);
}

}  // namespace

std::string AclReaders(const char* path) {
  const auto acl = OwnedAclPart(acl_get_file(path, ACL_TYPE_EXTENDED));
  std::string readers;
  acl_entry_t entry;
  for (int which = ACL_FIRST_ENTRY; acl != nullptr && acl_get_entry(acl.get(), which, &entry) == 0;
       which = ACL_NEXT_ENTRY) {
    acl_permset_t rights;
    acl_tag_t tag;
    const auto who = OwnedAclPart(static_cast<guid_t*>(acl_get_qualifier(entry)));
    if (who == nullptr || acl_get_tag_type(entry, &tag) != 0) continue;
    if (acl_get_permset(entry, &rights) != 0 || !acl_get_perm_np(rights, ACL_READ_DATA)) continue;
    readers += tag == ACL_EXTENDED_ALLOW ? '+' : '-';
    readers.append(reinterpret_cast<const char*>(who.get()), sizeof(guid_t));
  }
  return readers;
}

bool DropUnlimitedAcl(const char* path) {
  acl_set_file(path, ACL_TYPE_EXTENDED, OwnedAclPart(acl_init(0)).get());
  return true;
}

#else  // POSIX has none of these.

void NameThisThread(const char*) {}

bool IgnoresCase(const char*) { return false; }

std::string AclReaders(const char*) { return {}; }

bool DropUnlimitedAcl(const char*) { return false; }

#endif  // defined(__APPLE__)

}  // namespace tfs

#endif  // defined(__linux__) && !defined(TFS_PORTABLE)
