// Reads a damaged shard through a damaged seek index. No fuzzer guesses a CRC, so the index is
// sealed anew and the description is made to agree with it.

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>

#include "cc/frame/crc32c.h"
#include "cc/read/reader_testing.h"

namespace tfs {
namespace {

// Each record is a span, which makes two pages.
constexpr size_t kRecords = 140, kPageSpans = 128, kRecordsPerRestart = 50;
constexpr size_t kTail = kRecords * sizeof(Span), kDirectoryEntry = 20, kFooter = 40;

void Require(bool holds) {
  if (!holds) std::abort();
}

const std::vector<std::string> kWritten = NumberedRecords(kRecords, 8);

// The writer would need a megabyte for as many pages and restarts.
Output SmallShard(Compression compression) {
  Output output;
  SeekIndexBuilder index(1);
  DeflateEnvelope envelope(compression);
  std::vector<Restart> restarts;
  const bool plain = compression == Compression::kNone;
  std::string& file = output.files["shard"] = plain ? "" : envelope.Header();
  for (size_t first = 0; first < kRecords; first += kRecordsPerRestart) {
    const size_t end = std::min(first + kRecordsPerRestart, kRecords);
    const StringSource source({kWritten.begin() + first, kWritten.begin() + end});
    Buffer frames;
    Require(source.Frame({0, source.num_rows()}, &frames).ok());
    index.AddFrames(frames.view());
    DeflatedChunk chunk;
    if (!plain) {
      if (first != 0) restarts.push_back({envelope.size(), file.size()});
      Require(DeflateChunk(compression, 1, "", frames.view(), end == kRecords, &chunk).ok());
      envelope.Add(chunk);
    }
    file += plain ? frames.view() : chunk.bytes.view();
  }
  if (!plain) file += envelope.Trailer();
  const SeekIndexSummary summary = index.Finish(restarts);
  output.files["seek"] = index.output().view();
  output.shards = {
      {"shard", compression, kRecords, file.size(), ExtendCrc(0, file), 0, 0, "seek", summary}};
  return output;
}

// Returns whether it has changed anything.
bool Overwrite(FuzzedDataProvider& input, std::string& file, size_t first, size_t alignment) {
  const int count = input.ConsumeIntegralInRange(0, 3);
  for (int i = 0; i < count; ++i) {
    const size_t at = input.ConsumeIntegralInRange(first, file.size() - 8) / alignment * alignment;
    input.ConsumeData(&file[at], input.ConsumeIntegralInRange(1, 8));
  }
  return count != 0;
}

// With `totals`, the directory and the footer also get the sums of the spans.
void SealPages(std::string& index, bool totals) {
  uint64_t records = 0, bytes = 0;
  for (size_t first = 0; first < kRecords; first += kPageSpans) {
    char* const entry = &index[kTail + first / kPageSpans * kDirectoryEntry];
    const size_t count = std::min(kPageSpans, kRecords - first);
    if (totals) Store(bytes, Store(records, entry));
    Store(ExtendCrc(0, {&index[first * sizeof(Span)], count * sizeof(Span)}), entry + 16);
    for (size_t i = first; i < first + count; ++i) {
      records += Load<Span>(index.data(), i).records;
      bytes += Load<Span>(index.data(), i).bytes;
    }
  }
  if (totals) Store(bytes, Store(records, &index[index.size() - kFooter + 16]));
}

void SealTail(const std::string& index, ShardDescription& shard) {
  const char* const footer = &index[index.size() - kFooter];
  const size_t tail = std::min(Load<uint64_t>(footer) * sizeof(Span), index.size());
  shard.index.crc32c = ExtendCrc(0, std::string_view(index).substr(tail));
  shard.records = Load<uint64_t>(footer, 2);
  shard.bytes = Load<uint64_t>(footer, 3);
}

}  // namespace
}  // namespace tfs

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tfs;
  static const Output kSound[] = {SmallShard(Compression::kNone), SmallShard(Compression::kGzip),
                                  SmallShard(Compression::kZlib)};
  FuzzedDataProvider input(data, size);
  Output output = kSound[input.ConsumeIntegralInRange(0, 2)];
  std::string &file = output.files["shard"], &index = output.files["seek"];
  ShardDescription& shard = output.shards[0];

  bool forged = Overwrite(input, index, 0, 4);
  SealPages(index, input.ConsumeBool());
  forged |= Overwrite(input, index, kTail, 4);
  SealTail(index, shard);
  bool damaged = Overwrite(input, file, 0, 1);
  if (input.ConsumeBool()) {
    file.resize(input.ConsumeIntegralInRange<size_t>(0, file.size()));
    damaged = true;
  }
  if (input.ConsumeIntegralInRange(0, 15) == 15) shard.index_path = "";

  std::shared_ptr<const RecordSet> set;
  if (!RecordSet::Open(output.shards, output.Opener(), {}, &set).ok() || set->size() == 0) return 0;
  if (input.ConsumeBool() && !shard.index_path.empty()) {
    Require(set->file(0).VerifyIndex().ok() || forged || damaged);
  }
  std::vector<int64_t> rows(input.ConsumeIntegralInRange(1, 4));
  for (int64_t& row : rows) row = input.ConsumeIntegralInRange<int64_t>(0, set->size() - 1);
  CopyingSink sink;
  const Status status = Pass(set, {}, false).ReadRows(rows.data(), rows.size(), sink, nullptr);
  Require(status.ok() ? sink.records.size() == rows.size()
                      : status.code() == Code::kDataLoss && (forged || damaged));
  // An index that the manifest vouches for may number the records otherwise, but not invent any.
  for (size_t i = 0; i < sink.records.size(); ++i) {
    const size_t row = forged ? std::atoi(sink.records[i].c_str()) : rows[i];
    Require(row < kRecords && sink.records[i] == kWritten[row]);
  }
  return 0;
}
