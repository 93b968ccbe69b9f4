// The state that Python's C functions and the ops have in common.

#ifndef TFS_CC_REGISTRY_REGISTRY_H_
#define TFS_CC_REGISTRY_REGISTRY_H_

#include "cc/base/handles.h"
#include "cc/compress/deflate_libraries.h"
#include "cc/read/record_set.h"
#include "cc/write/writer.h"

namespace tfs {

struct Registry {
  Handles<RecordWriter> writers;
  Handles<const Records> records;
  const DeflateLibraries* deflate_libraries = &TheDeflateLibraries();
  // Python serves the files that are not local. These are empty in a host without it.
  // `storage` is the number by which it knows their options.
  std::function<Status(int64_t storage, const std::string& path, std::unique_ptr<File>* file)>
      create_url;
  std::function<std::unique_ptr<ReadableFile>(int64_t storage, const std::string& path)> open_url;
};

// The C functions and the ops are two libraries, each with a registry of its own. The package
// gives the first one's to the second, so that an op can reach what Python has opened.
Registry& TheRegistry();
void UseRegistry(Registry* registry);

Status FindWriter(int64_t handle, std::shared_ptr<RecordWriter>* writer);
Status FindRecords(int64_t handle, std::shared_ptr<const Records>* set);

bool IsUrl(std::string_view path);
// Opens local paths and URLs alike.
ReadableOpener OpenerFor(int64_t storage);

}  // namespace tfs

#endif  // TFS_CC_REGISTRY_REGISTRY_H_
