#include "cc/registry/registry.h"

// The op library's only C function. Its argument comes from tfs_registry() of the same build.
extern "C" __attribute__((visibility("default"))) void tfs_use_registry(tfs::Registry* registry) {
  tfs::UseRegistry(registry);
}
