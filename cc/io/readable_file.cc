#include "cc/io/readable_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "cc/base/system.h"
#include "cc/io/file.h"

namespace tfs {
namespace {

// Files keep their descriptors up to this share of the process's limit. The others are opened
// for each read, so there can be any number of them. No lock is involved, which a fork could
// leave held.
int MaxKeptDescriptors() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<rlim_t>(limit.rlim_cur / 4, 4096);
}

std::atomic<int> num_kept_descriptors = 0;

class LocalReadableFile : public ReadableFile {
 public:
  explicit LocalReadableFile(std::string path) : path_(std::move(path)) {}

  ~LocalReadableFile() override {
    if (kept_ < 0) return;
    close(kept_);
    --num_kept_descriptors;
  }

  Status Read(uint64_t offset, size_t size, char* out, size_t* count) const override {
    if (const int kept = kept_; kept >= 0) return ReadFrom(kept, offset, size, out, count);
    const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return FileError(path_, errno);
    const Status status = ReadFrom(descriptor, offset, size, out, count);
    int none = -1;
    if (++num_kept_descriptors > MaxKeptDescriptors() ||
        !kept_.compare_exchange_strong(none, descriptor)) {
      --num_kept_descriptors;
      close(descriptor);
    }
    return status;
  }

 private:
  Status ReadFrom(int descriptor, uint64_t offset, size_t size, char* out, size_t* count) const {
    for (*count = 0; *count < size;) {
      const size_t wanted = std::min(size - *count, kMaxTransferBytes);
      const ssize_t got = pread(descriptor, out + *count, wanted, offset + *count);
      if (got == 0) break;
      if (got < 0 && errno != EINTR) return FileError(path_, errno);
      *count += std::max<ssize_t>(got, 0);
    }
    return {};
  }

  const std::string path_;
  mutable std::atomic<int> kept_ = -1;
};

class MemoryFile : public ReadableFile {
 public:
  explicit MemoryFile(Buffer bytes) : bytes_(std::move(bytes)) {}

  Status Read(uint64_t offset, size_t size, char* out, size_t* count) const override {
    *count = Copy(bytes_.view().substr(std::min<uint64_t>(offset, bytes_.size()), size), out) - out;
    return {};
  }

 private:
  const Buffer bytes_;
};

}  // namespace

std::unique_ptr<ReadableFile> OpenLocalForReading(const std::string& path) {
  return std::make_unique<LocalReadableFile>(path);
}

std::unique_ptr<ReadableFile> FileInMemory(Buffer bytes) {
  return std::make_unique<MemoryFile>(std::move(bytes));
}

}  // namespace tfs
