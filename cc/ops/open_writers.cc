#include "cc/ops/open_writers.h"

#include <mutex>
#include <random>
#include <unordered_map>

namespace tfs {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<int64_t, std::shared_ptr<RecordWriter>> writers;
};

// Never destroyed: TensorFlow's threads may outlive the static destructors.
Registry& TheRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

}  // namespace

int64_t AddWriter(std::shared_ptr<RecordWriter> writer) {
  std::random_device random;
  const int64_t handle = std::uniform_int_distribution<int64_t>(1)(random);
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().writers[handle] = std::move(writer);
  return handle;
}

Status FindWriter(int64_t handle, std::shared_ptr<RecordWriter>* writer) {
  const std::lock_guard lock(TheRegistry().mutex);
  const auto found = TheRegistry().writers.find(handle);
  if (found == TheRegistry().writers.end()) {
    return Status(Code::kFailedPrecondition,
                  "the writer is closed, or was opened by another process. A tf.function keeps "
                  "the writer that it was traced with");
  }
  *writer = found->second;
  return {};
}

void RemoveWriter(int64_t handle) {
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().writers.erase(handle);
}

Status AppendExamples(RecordWriter& writer, const Plan& plan, Batch& batch) {
  batch.first_row = writer.num_appended();
  TFS_RETURN_IF_ERROR(plan.CheckSizes(batch));
  return writer.Append(ExampleSource(plan, batch));
}

}  // namespace tfs
