#include "cc/io/file.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "cc/base/bytes.h"
#include "cc/base/system.h"

namespace tfs {
namespace {

// With `sync`, the disk is set to work after this many bytes, so it does not idle until Close().
constexpr size_t kWritebackBytes = 8 << 20;
// Writes that end at multiples of this let the kernel keep the file in a few large pages.
constexpr size_t kAlignment = 64 << 10;
constexpr size_t kMinReservedBytes = 2 << 20;
constexpr size_t kMaxReservedBytes = 16 << 20;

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
    const size_t held = options_.keep_open ? (tail_.size() + bytes.size()) % kAlignment : 0;
    if (held < bytes.size()) {
      Reserve(size_ + tail_.size() + bytes.size());
      TFS_RETURN_IF_ERROR(WriteTailAnd(bytes.substr(0, bytes.size() - held)));
      bytes.remove_prefix(bytes.size() - held);
    }
    tail_.Append(bytes);
    if (options_.sync && size_ - flushing_ >= kWritebackBytes) {
      StartWriteback(descriptor_, flushing_, size_ - flushing_);
      flushing_ = size_;
    }
    return options_.keep_open ? Status() : Release();
  }

  Status Close() override {
    TFS_RETURN_IF_ERROR(Open(O_APPEND));
    TFS_RETURN_IF_ERROR(WriteTailAnd({}));
    tail_.Release();
    if (reserved_ > size_ && ftruncate(descriptor_, size_) != 0) return Error();
    if (options_.sync && !SyncData(descriptor_)) return Error();
    return Release();
  }

 private:
  Status Open(int flags) {
    if (descriptor_ < 0) descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
    return descriptor_ < 0 ? Error() : Status();
  }

  // Allocates blocks up to `end` and some way beyond. It is only a hint.
  void Reserve(size_t end) {
    if (!may_reserve_ || end <= std::max(reserved_, kMinReservedBytes)) return;
    const size_t wanted = end + std::min(end / 2, kMaxReservedBytes);
    const Reservation result = ReserveBlocks(descriptor_, size_, wanted - size_);
    if (result != Reservation::kNotTried) reserved_ = wanted;
    may_reserve_ = result == Reservation::kMade;
  }

  Status WriteTailAnd(std::string_view bytes) {
    for (std::string_view tail = tail_.view(); tail.size() + bytes.size() > 0;) {
      const size_t of_bytes = std::min(bytes.size(), kMaxTransferBytes - tail.size());
      const iovec pieces[] = {{const_cast<char*>(tail.data()), tail.size()},
                              {const_cast<char*>(bytes.data()), of_bytes}};
      const ssize_t written = writev(descriptor_, pieces, 2);
      if (written < 0 && errno == EINTR) continue;
      if (written < 0) return Error();
      const size_t of_tail = std::min<size_t>(written, tail.size());
      tail.remove_prefix(of_tail);
      bytes.remove_prefix(written - of_tail);
      size_ += written;
    }
    tail_.Clear();
    return {};
  }

  Status Release() { return close(std::exchange(descriptor_, -1)) == 0 ? Status() : Error(); }

  Status Error() const { return FileError(path_, errno); }

  const std::string path_;
  const LocalFileOptions options_;
  int descriptor_ = -1;
  size_t size_ = 0;
  Buffer tail_;  // It follows the `size_` bytes that have been written.
  size_t flushing_ = 0;
  size_t reserved_ = 0;
  bool may_reserve_ = options_.keep_open;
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
