// Files that are not local. Python opens them, and is called for each large piece.

#include <utility>

#include "cc/capi/exports.h"
#include "cc/record/registry.h"

namespace tfs {
namespace {

enum Request : int64_t { kCreate, kAppend, kClose, kDiscard, kRead };

// `size` is the bytes to append or to read, and is set to the bytes that were read.
using Server = void (*)(int64_t request, const char* path, uint64_t offset, char* data,
                        size_t* size, ExportedStatus* status);

Status Ask(Server server, Request request, const std::string& path, uint64_t offset = 0,
           const char* data = nullptr, size_t* size = nullptr) {
  ExportedStatus status = {static_cast<int32_t>(Code::kUnknown), 0, "Python was interrupted"};
  server(request, path.c_str(), offset, const_cast<char*>(data), size, &status);
  if (status.code == 0) return {};
  return Status(Code::kUnknown, Concat(path, ": ", status.message), status.error_number);
}

class UrlFile : public File {
 public:
  UrlFile(Server server, std::string path) : server_(server), path_(std::move(path)) {}

  ~UrlFile() override {
    if (!closed_) static_cast<void>(Ask(server_, kDiscard, path_));
  }

  Status Append(std::string_view bytes) override {
    size_t size = bytes.size();
    return size == 0 ? Status() : Ask(server_, kAppend, path_, 0, bytes.data(), &size);
  }

  Status Close() override {
    closed_ = true;
    return Ask(server_, kClose, path_);
  }

 private:
  const Server server_;
  const std::string path_;
  bool closed_ = false;
};

class ReadableUrl : public ReadableFile {
 public:
  ReadableUrl(Server server, std::string path) : server_(server), path_(std::move(path)) {}

  Status Read(uint64_t offset, size_t size, char* out, size_t* count) const override {
    TFS_RETURN_IF_ERROR(Ask(server_, kRead, path_, offset, out, &size));
    *count = size;
    return {};
  }

 private:
  const Server server_;
  const std::string path_;
};

}  // namespace

TFS_EXPORT void tfs_serve_urls(Server server) {
  TheRegistry().create_url = [server](const std::string& path, std::unique_ptr<File>* file) {
    TFS_RETURN_IF_ERROR(Ask(server, kCreate, path));
    *file = std::make_unique<UrlFile>(server, path);
    return Status();
  };
  TheRegistry().open_url = [server](const std::string& path) {
    return std::make_unique<ReadableUrl>(server, path);
  };
}

}  // namespace tfs
