// Files that are not local. Python opens them, and is called for each large piece.

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include "cc/capi/exports.h"
#include "cc/registry/registry.h"

namespace tfs {
namespace {

enum Request : int64_t { kCreate, kAppend, kClose, kRead };

// `size` is the bytes to append or to read, and is set to the bytes that were read.
using Server = void (*)(int64_t request, int64_t storage, const char* path, uint64_t offset,
                        char* data, size_t* size, ExportedStatus* status);

std::atomic<Server> the_server;
std::atomic<int> num_asking;

Status Ask(Request request, int64_t storage, const std::string& path, uint64_t offset,
           const char* data, size_t* size) {
  ExportedStatus status = {static_cast<int32_t>(Code::kUnknown), 0, "Python has stopped"};
  ++num_asking;
  if (const Server server = the_server) {
    server(request, storage, path.c_str(), offset, const_cast<char*>(data), size, &status);
  }
  --num_asking;
  if (status.code == 0) return {};
  return Status(static_cast<Code>(status.code), status.message, status.error_number);
}

class UrlFile : public File {
 public:
  UrlFile(int64_t storage, std::string path) : storage_(storage), path_(std::move(path)) {}

  Status Send(Request request, std::string_view bytes = {}) const {
    size_t size = bytes.size();
    return Ask(request, storage_, path_, 0, bytes.data(), &size);
  }

  Status Append(std::string_view bytes) override {
    return bytes.empty() ? Status() : Send(kAppend, bytes);
  }
  Status Close() override { return Send(kClose); }

 private:
  const int64_t storage_;
  const std::string path_;
};

class ReadableUrl : public ReadableFile {
 public:
  ReadableUrl(int64_t storage, std::string path) : storage_(storage), path_(std::move(path)) {}

  bool is_remote() const override { return true; }

  Status Read(uint64_t offset, size_t size, char* out, size_t* count) const override {
    TFS_RETURN_IF_ERROR(Ask(kRead, storage_, path_, offset, out, &size));
    *count = size;
    return {};
  }

 private:
  const int64_t storage_;
  const std::string path_;
};

}  // namespace

TFS_EXPORT void tfs_serve_urls(Server server) {
  the_server = server;
  pthread_atfork(nullptr, nullptr, [] { num_asking = 0; });
  TheRegistry().create_url = [](int64_t storage, const std::string& path,
                                std::unique_ptr<File>* file) {
    auto url = std::make_unique<UrlFile>(storage, path);
    TFS_RETURN_IF_ERROR(url->Send(kCreate));
    *file = std::move(url);
    return Status();
  };
  TheRegistry().open_url = [](int64_t storage, const std::string& path) {
    return std::make_unique<ReadableUrl>(storage, path);
  };
}

// Returns when no thread is in Python any more, or can go there.
TFS_EXPORT void tfs_stop_serving_urls() {
  the_server = nullptr;
  while (num_asking > 0) usleep(1000);
}

}  // namespace tfs
