#include "cc/write/shard.h"

#include <algorithm>
#include <charconv>

#include "cc/frame/crc32c.h"

namespace tfs {
namespace {

// Shards that are filled at the same time share this much memory.
constexpr size_t kAllChunksBytes = 48 << 20;
constexpr size_t kMinChunkBytes = 512;
constexpr size_t kMaxChunkBytes = 512 << 10;

}  // namespace

class Shard::DeflateTask : public Pipeline::Task {
 public:
  DeflateTask(Shard& shard, Buffer input, size_t history_size, bool last)
      : shard_(shard), input_(std::move(input)), history_size_(history_size), last_(last) {}

  Status Work() override {
    return DeflateChunk(shard_.options_.compression, shard_.options_.level,
                        input_.view().substr(0, history_size_), input_.view().substr(history_size_),
                        last_, &chunk_);
  }

  Status Commit() override {
    // The chunk before has ended with a flush, so one with no history can be inflated on its own.
    if (history_size_ == 0 && shard_.envelope_.size() != 0 && chunk_.input_size != 0) {
      shard_.restarts_.push_back({shard_.envelope_.size(), shard_.summary_.bytes});
    }
    shard_.envelope_.Add(chunk_);
    if (last_) chunk_.bytes.Append(shard_.envelope_.Trailer());
    TFS_RETURN_IF_ERROR(shard_.WriteFile(chunk_.bytes.view()));
    return last_ ? shard_.CloseFile() : Status();
  }

 private:
  Shard& shard_;
  const Buffer input_;
  const size_t history_size_;
  const bool last_;
  DeflatedChunk chunk_;
};

Shard::Shard(const WriterOptions& options, Pipeline& pipeline)
    : options_(options),
      pipeline_(pipeline),
      chunk_bytes_(std::clamp<uint64_t>(
          kAllChunksBytes / std::max<int64_t>(options.num_shards, 1), kMinChunkBytes,
          options.compression == Compression::kNone ? kMaxChunkBytes : kRestartBytes)),
      seek_index_(options.compression == Compression::kNone ? kSpanBytes : kCompressedSpanBytes),
      envelope_(options.compression) {}

Status Shard::Open(size_t number) {
  number_ = number;
  TFS_RETURN_IF_ERROR(options_.open(Concat(options_.prefix, number, ".shard"), &file_));
  if (options_.index) {
    TFS_RETURN_IF_ERROR(options_.open(Concat(options_.prefix, number, ".index"), &index_file_));
  }
  return options_.compression == Compression::kNone ? Status() : WriteFile(envelope_.Header());
}

Status Shard::Append(std::string_view frames, uint64_t count) {
  if (options_.index) TFS_RETURN_IF_ERROR(AppendToIndex(frames));
  seek_index_.AddFrames(frames);
  if (seek_index_.output().size() >= chunk_bytes_ / 4) TFS_RETURN_IF_ERROR(WriteSeekIndex());
  summary_.records += count;
  framed_bytes_ += frames.size();
  if (options_.compression == Compression::kNone && frames.size() >= kMaxChunkBytes / 8) {
    // Long enough that a copy would cost more than a system call.
    TFS_RETURN_IF_ERROR(Flush(false));
    summary_.bytes += frames.size();
    summary_.crc32c = ExtendCrcOverFrames(summary_.crc32c, frames, count);
    return file_->Append(frames);
  }
  while (!frames.empty()) {
    const size_t room = history_size_ + chunk_bytes_ - pending_.size();
    pending_.Reserve(room);
    pending_.Append(frames.substr(0, room));
    if (frames.size() < room) break;
    frames.remove_prefix(room);
    TFS_RETURN_IF_ERROR(Flush(false));
  }
  return {};
}

Status Shard::AppendToIndex(std::string_view frames) {
  for (uint64_t at = 0; at < frames.size();) {
    const uint64_t size = FrameSize(frames.data() + at);
    char digits[20];
    pending_index_.append(digits, std::to_chars(digits, digits + 20, framed_bytes_ + at).ptr) +=
        ' ';
    pending_index_.append(digits, std::to_chars(digits, digits + 20, size).ptr) += '\n';
    at += size;
  }
  if (pending_index_.size() < chunk_bytes_ / 4) return {};
  TFS_RETURN_IF_ERROR(index_file_->Append(pending_index_));
  pending_index_.clear();
  return {};
}

Status Shard::Flush(bool last) {
  if (options_.compression == Compression::kNone) {
    if (pending_.size() != 0) TFS_RETURN_IF_ERROR(WriteFile(pending_.view()));
    pending_.Clear();
    return last ? CloseFile() : Status();
  }
  TFS_RETURN_IF_ERROR(pipeline_.WaitForRoom(Pipeline::kDeflate));
  Buffer next;
  since_restart_ += chunk_bytes_;
  if (since_restart_ >= kRestartBytes) since_restart_ = 0;
  if (!last && since_restart_ != 0) {
    const size_t history = std::min(kDeflateWindow, chunk_bytes_);
    next.Reserve(history + chunk_bytes_);
    next.Append(pending_.view().substr(pending_.size() - history));
  }
  pipeline_.Add(Pipeline::kDeflate,
                std::make_unique<DeflateTask>(*this, std::move(pending_), history_size_, last),
                chunk_bytes_);
  pending_ = std::move(next);
  history_size_ = pending_.size();
  return {};
}

Status Shard::Finish() {
  TFS_RETURN_IF_ERROR(Flush(true));
  pending_.Release();
  if (!options_.index) return {};
  TFS_RETURN_IF_ERROR(index_file_->Append(std::string(std::move(pending_index_))));
  return index_file_->Close();
}

// The file is made only now, so that a small shard never holds two open.
Status Shard::WriteSeekIndex() {
  if (seek_file_ == nullptr) {
    TFS_RETURN_IF_ERROR(options_.open(Concat(options_.prefix, number_, ".seek"), &seek_file_));
  }
  const Buffer bytes = std::move(seek_index_.output());
  return seek_file_->Append(bytes.view());
}

Status Shard::CloseFile() {
  TFS_RETURN_IF_ERROR(file_->Close());
  summary_.seek_index = seek_index_.Finish(std::exchange(restarts_, {}));
  TFS_RETURN_IF_ERROR(WriteSeekIndex());
  return seek_file_->Close();
}

Status Shard::WriteFile(std::string_view bytes) {
  summary_.bytes += bytes.size();
  summary_.crc32c = ExtendCrc(summary_.crc32c, bytes);
  return file_->Append(bytes);
}

}  // namespace tfs
