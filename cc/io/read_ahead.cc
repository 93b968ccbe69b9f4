#include "cc/io/read_ahead.h"

#include <map>
#include <mutex>

#include "cc/base/background.h"

namespace tfs {
namespace {

constexpr uint64_t kMaxPiecesAhead = 3;

class Piece {
 public:
  Piece(std::shared_ptr<const ReadableFile> file, uint64_t offset)
      : file_(std::move(file)), offset_(offset) {}

  // The first caller fetches it, and any other waits for that.
  const Status& Fetch() {
    const std::lock_guard lock(mutex_);
    if (std::exchange(fetched_, true)) return status_;
    return status_ = Guarded([this] {
             size_t count = 0;
             const Status read =
                 file_->Read(offset_, kRemoteReadBytes, bytes_.Reserve(kRemoteReadBytes), &count);
             bytes_.Extend(count);
             return read;
           });
  }

  std::string_view bytes() const { return bytes_.view(); }

 private:
  const std::shared_ptr<const ReadableFile> file_;
  const uint64_t offset_;
  std::mutex mutex_;
  bool fetched_ = false;
  Status status_;
  Buffer bytes_;
};

class ReadAhead : public ReadableFile {
 public:
  explicit ReadAhead(std::unique_ptr<ReadableFile> file) : file_(std::move(file)) {}

  Status Read(uint64_t offset, size_t size, char* out, size_t* count) const override {
    for (*count = 0; *count < size;) {
      const uint64_t number = (offset + *count) / kRemoteReadBytes;
      const uint64_t within = (offset + *count) % kRemoteReadBytes;
      // The piece before stays, for a reader that steps back a little.
      if (number > 0) pieces_.erase(pieces_.begin(), pieces_.lower_bound(number - 1));
      if (!pieces_.count(number)) Add(number);
      Piece& piece = *pieces_[number];
      TFS_RETURN_IF_ERROR(piece.Fetch());
      const std::string_view bytes = piece.bytes();
      const std::string_view wanted =
          bytes.substr(std::min<uint64_t>(within, bytes.size()), size - *count);
      *count = Copy(wanted, out + *count) - out;
      if (bytes.size() < kRemoteReadBytes) break;
      // The file's size is not known, so a small file is not asked for much that it lacks.
      for (uint64_t ahead = 1; ahead <= std::min(number + 1, kMaxPiecesAhead); ++ahead) {
        if (pieces_.count(number + ahead)) continue;
        OfferToBackground([weak = Add(number + ahead)] {
          if (const std::shared_ptr<Piece> alive = weak.lock()) static_cast<void>(alive->Fetch());
        });
      }
    }
    return {};
  }

 private:
  std::weak_ptr<Piece> Add(uint64_t number) const {
    return pieces_[number] = std::make_shared<Piece>(file_, number * kRemoteReadBytes);
  }

  const std::shared_ptr<const ReadableFile> file_;
  mutable std::map<uint64_t, std::shared_ptr<Piece>> pieces_;
};

}  // namespace

std::unique_ptr<ReadableFile> ReadingAhead(std::unique_ptr<ReadableFile> file) {
  return file->is_remote() ? std::make_unique<ReadAhead>(std::move(file)) : std::move(file);
}

}  // namespace tfs
