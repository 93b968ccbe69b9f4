#include "cc/record/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace tfs {
namespace {

// With `sync`, the disk is set to work after this many bytes, so it does not idle until Close().
constexpr size_t kWritebackBytes = 8 << 20;

class LocalFile : public File {
 public:
  LocalFile(std::string path, LocalFileOptions options)
      : path_(std::move(path)), options_(options) {}

  ~LocalFile() override {
    if (descriptor_ >= 0) close(descriptor_);
  }

  Status Create() {
    TFS_RETURN_IF_ERROR(Open(O_CREAT | O_EXCL));
    return options_.keep_open ? Status() : Release();
  }

  Status Append(std::string_view bytes) override {
    TFS_RETURN_IF_ERROR(Open(O_APPEND));
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      if (written < 0 && errno == EINTR) continue;
      if (written < 0) return Error();
      bytes.remove_prefix(written);
      size_ += written;
    }
    if (options_.sync && size_ - flushing_ >= kWritebackBytes) {
      // Only a hint: fdatasync() reports whatever goes wrong.
      sync_file_range(descriptor_, flushing_, size_ - flushing_, SYNC_FILE_RANGE_WRITE);
      flushing_ = size_;
    }
    return options_.keep_open ? Status() : Release();
  }

  Status Close() override {
    TFS_RETURN_IF_ERROR(Open(O_APPEND));
    if (options_.sync && fdatasync(descriptor_) != 0) return Error();
    return Release();
  }

 private:
  Status Open(int flags) {
    if (descriptor_ < 0) descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
    return descriptor_ < 0 ? Error() : Status();
  }

  Status Release() { return close(std::exchange(descriptor_, -1)) == 0 ? Status() : Error(); }

  Status Error() const { return FileError(path_, errno); }

  const std::string path_;
  const LocalFileOptions options_;
  int descriptor_ = -1;
  size_t size_ = 0;
  size_t flushing_ = 0;
};

}  // namespace

Status FileError(const std::string& path, int number) {
  const bool full = number == ENOSPC || number == EDQUOT || number == EFBIG;
  const Code code = full               ? Code::kResourceExhausted
                    : number == ENOENT ? Code::kNotFound
                                       : Code::kUnknown;
  return Status(code, Concat(path, ": ", std::generic_category().message(number)), number);
}

FileOpener LocalFileOpener(LocalFileOptions options) {
  return [options](const std::string& path, std::unique_ptr<File>* file) {
    auto local = std::make_unique<LocalFile>(path, options);
    TFS_RETURN_IF_ERROR(local->Create());
    *file = std::move(local);
    return Status();
  };
}

}  // namespace tfs
