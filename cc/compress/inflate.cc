#include "cc/compress/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include "cc/compress/deflate_libraries.h"

namespace tfs {
namespace {

constexpr size_t kMaxStepBytes = 1 << 30;

const Zlib& TheZlib() { return TheDeflateLibraries().zlib; }

std::shared_ptr<z_stream> NewStream() {
  return {new z_stream{}, [](z_stream* stream) {
            TheZlib().inflate_end(stream);
            delete stream;
          }};
}

Status Checked(int result) {
  if (result == Z_OK) return {};
  return Status(result == Z_MEM_ERROR ? Code::kResourceExhausted : Code::kInternal,
                Concat("zlib failed: ", zError(result)));
}

}  // namespace

bool InflateQuickly(std::string_view input, uint64_t skip, size_t size, char* out) {
  const Isal& isal = TheDeflateLibraries().isal;
  if (std::max(input.size(), size) > kMaxStepBytes) return false;
  struct Memory {
    Isal::InflateState state;
    char skipped[kRestartBytes];
  };
  thread_local const std::unique_ptr<Memory> memory = std::make_unique<Memory>();
  Isal::InflateState& state = memory->state;
  isal.inflate_init(&state);
  state.input = input.data();
  state.input_size = input.size();
  const auto fill = [&](char* output, size_t output_size) {
    state.output = output;
    state.output_size = output_size;
    return isal.inflate(&state) == 0 && state.output_size == 0;
  };
  for (; skip > 0; skip -= std::min(skip, kRestartBytes)) {
    if (!fill(memory->skipped, std::min(skip, kRestartBytes))) return false;
  }
  return fill(out, size);
}

Status Inflater::Start(const Restart& restart) {
  stream_ = NewStream();
  offset_ = restart.offset;
  input_end_ = restart.file_offset;
  headless_ = restart.is_full_flush();
  const int with_header = MAX_WBITS + (compression_ == Compression::kGzip ? 16 : 0);
  const int result =
      restart.state ? TheZlib().inflate_copy(stream_.get(), restart.state.get())
                    : TheZlib().inflate_init(stream_.get(), headless_ ? -MAX_WBITS : with_header,
                                             TheZlib().version, TheZlib().stream_size);
  stream_->avail_in = 0;
  return Checked(result);
}

uint64_t Inflater::file_offset() const { return input_end_ - stream_->avail_in; }

Joins Inflater::joins() const {
  return offset_ > stock_end_ ? Joins::kLossy : last_join_ ? Joins::kRisky : Joins::kNone;
}

Status Inflater::Snapshot(Restart* restart) const {
  *restart = {offset_, file_offset(), NewStream()};
  return Checked(TheZlib().inflate_copy(restart->state.get(), stream_.get()));
}

Status Inflater::Refill() {
  if (stream_->avail_in != 0) return {};
  char* const input = input_.Reserve(input_bytes_);
  size_t count;
  TFS_RETURN_IF_ERROR(file_.Read(input_end_, input_bytes_, input, &count));
  input_end_ += count;
  stream_->next_in = reinterpret_cast<const Bytef*>(input);
  stream_->avail_in = count;
  return {};
}

Status Inflater::Read(size_t size, char* out, size_t* count) {
  for (*count = 0; *count < size;) {
    TFS_RETURN_IF_ERROR(Refill());
    const size_t step = std::min(size - *count, kMaxStepBytes);
    stream_->next_out = reinterpret_cast<Bytef*>(out + *count);
    stream_->avail_out = step;
    const int result = TheZlib().inflate(stream_.get(), Z_NO_FLUSH);
    *count += step - stream_->avail_out;
    offset_ += step - stream_->avail_out;
    if (result == Z_STREAM_END) {
      TFS_RETURN_IF_ERROR(Refill());
      if (headless_ || stream_->avail_in == 0) break;
      if (compression_ == Compression::kZlib || offset_ == last_join_.value_or(0)) {
        stock_end_ = std::min(stock_end_, offset_);
      }
      last_join_ = offset_;
      TFS_RETURN_IF_ERROR(Checked(TheZlib().inflate_reset(stream_.get())));
    } else if (result == Z_MEM_ERROR) {
      return Checked(result);
    } else if (result != Z_OK) {
      const bool cut = result == Z_BUF_ERROR;
      return Damaged(cut ? "it is cut short" : stream_->msg ? stream_->msg : zError(result));
    }
  }
  return {};
}

Status Inflater::Damaged(std::string_view problem) const {
  return DataLoss("the ", compression_ == Compression::kGzip ? "GZIP" : "ZLIB",
                  " stream is damaged: ", problem);
}

}  // namespace tfs
