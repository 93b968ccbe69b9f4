#include "cc/example/varint.h"
#include "cc/ops/exports.h"

TFS_EXPORT const char* tfs_vector_path() { return tfs::VarintPaths().back().name; }
