#include "cc/registry/registry.h"

#include <atomic>

namespace tfs {
namespace {

// Never destroyed: TensorFlow's threads may outlive the static destructors.
std::atomic<Registry*> current = new Registry;

}  // namespace

Registry& TheRegistry() { return *current; }

void UseRegistry(Registry* registry) {
  current = registry;
  TheDeflateLibraries() = *registry->deflate_libraries;
}

Status FindWriter(int64_t handle, std::shared_ptr<RecordWriter>* writer) {
  *writer = TheRegistry().writers.Find(handle);
  if (*writer != nullptr) return {};
  return Status(Code::kFailedPrecondition,
                "the writer is closed, or was opened by another process. A tf.function keeps "
                "the writer that it was traced with");
}

Status FindRecords(int64_t handle, std::shared_ptr<const Records>* set) {
  *set = TheRegistry().records.Find(handle);
  return *set ? Status() : Status(Code::kFailedPrecondition, "the files are closed");
}

// The package makes every local path absolute.
bool IsUrl(std::string_view path) { return path.substr(0, 1) != "/"; }

ReadableOpener OpenerFor(int64_t storage) {
  return [storage](const std::string& path) {
    const auto& open_url = TheRegistry().open_url;
    return IsUrl(path) && open_url ? open_url(storage, path) : OpenLocalForReading(path);
  };
}

}  // namespace tfs
