// The parts of cc/base/system.h that Python needs.

#include "cc/base/system.h"

#include <cerrno>

#include "cc/capi/exports.h"
#include "cc/io/file.h"

namespace tfs {

TFS_EXPORT bool tfs_is_portable() { return IsPortable(); }

TFS_EXPORT int tfs_available_cpus() { return AvailableCpus(); }

TFS_EXPORT void tfs_sync_file(int descriptor, const char* path, ExportedStatus* status) {
  Report(status, [&] {
    if (SyncFile(descriptor)) return Status();
    const int number = errno;
    return FileError(path, number);
  });
}

TFS_EXPORT bool tfs_ignores_case(const char* folder) { return IgnoresCase(folder); }

// Files whose ACLs have the same readers get the same `digest`.
TFS_EXPORT void tfs_acl_readers(const char* path, uint64_t* digest, ExportedStatus* status) {
  Report(status, [&] {
    *digest = std::hash<std::string>()(AclReaders(path));
    return Status();
  });
}

TFS_EXPORT bool tfs_drop_unlimited_acl(const char* path) { return DropUnlimitedAcl(path); }

}  // namespace tfs
