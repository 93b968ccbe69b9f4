// Reads a compressed file through a saved scan whose marks and windows are damaged. No fuzzer
// guesses a CRC, so the index is sealed anew.

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>

#include "cc/read/file_scan.h"
#include "cc/read/reader_testing.h"

namespace tfs {
namespace {

constexpr size_t kMarkEntry = 36, kDirectoryEntry = 20, kFooter = 40;

void Require(bool holds) {
  if (!holds) std::abort();
}

const std::vector<std::string> kWritten = NumberedRecords(1200, 1000);

Output Scanned(Compression compression) {
  Output output(kWritten, compression);
  ShardDescription& shard = output.shards[0];
  FileScan scan(shard.path, output.Opener(), compression);
  scan.BuildIndex(shard.bytes);
  while (!scan.done()) Require(scan.Step().ok());
  output.files[shard.index_path] = scan.FinishIndex(&shard.index);
  shard.index_is_scan = true;
  return output;
}

}  // namespace
}  // namespace tfs

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tfs;
  static const Output kSound[] = {Scanned(Compression::kGzip), Scanned(Compression::kZlib)};
  FuzzedDataProvider input(data, size);
  Output output = kSound[input.ConsumeBool()];
  ShardDescription& shard = output.shards[0];
  std::string& index = output.files[shard.index_path];
  const size_t footer = index.size() - kFooter;
  const size_t windows = Load<uint64_t>(&index[footer]) * sizeof(Span);
  const size_t marks = footer - Load<uint64_t>(&index[footer], 1) * kMarkEntry;
  const size_t tail = marks - kDirectoryEntry;
  Require(marks < footer);

  const int num_changes = input.ConsumeIntegralInRange(0, 4);
  for (int i = 0; i < num_changes; ++i) {
    const size_t first = input.ConsumeBool() ? windows : marks;
    index[input.ConsumeIntegralInRange(first, index.size() - 1)] = input.ConsumeIntegral<char>();
  }
  for (size_t mark = marks, window = windows; mark < footer; mark += kMarkEntry) {
    const std::string_view bytes = std::string_view(index).substr(std::min(window, index.size()),
                                                                  Load<uint32_t>(&index[mark], 7));
    Store(ExtendCrc(0, bytes), &index[mark + kMarkEntry - sizeof(uint32_t)]);
    window += bytes.size();
  }
  shard.index.crc32c = ExtendCrc(0, std::string_view(index).substr(tail));

  const int64_t row = input.ConsumeIntegralInRange<int64_t>(0, kWritten.size() - 1);
  CopyingSink sink;
  const Status status = Pass(output.Open(), {}, false).ReadRows(&row, 1, sink, nullptr);
  Require(status.ok() ? sink.records[0] == kWritten[row]
                      : status.code() == Code::kDataLoss && num_changes != 0);
  return 0;
}
