#include "cc/capi/exports.h"
#include "cc/example/varint.h"
#include "cc/registry/registry.h"

namespace tfs {

TFS_EXPORT const char* tfs_vector_path() { return VarintPaths().back().name; }

TFS_EXPORT void tfs_use_zlib_ng(const Zlib* zlib) { TheDeflateLibraries().zlib = *zlib; }

TFS_EXPORT void tfs_use_isal(const Isal* isal) { TheDeflateLibraries().isal = *isal; }

TFS_EXPORT Registry* tfs_registry() { return &TheRegistry(); }

}  // namespace tfs
