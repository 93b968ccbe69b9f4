// Salvages a file of sound frames, damaged ones and other bytes. No fuzzer guesses a CRC, so the
// frames are sealed here.

#include <fuzzer/FuzzedDataProvider.h>

#include "cc/frame/salvager_testing.h"

namespace {

void Require(bool holds) {
  if (!holds) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tfs;
  FuzzedDataProvider input(data, size);
  std::string file;
  while (input.remaining_bytes() != 0) {
    const size_t at = input.ConsumeIntegralInRange<size_t>(0, file.size());
    switch (input.ConsumeIntegralInRange(0, 4)) {
      case 0:
        file += Framed(input.ConsumeRandomLengthString(40));
        break;
      case 1:
        file.insert(at, input.ConsumeRandomLengthString(20));
        break;
      case 2:
        file.erase(at, input.ConsumeIntegralInRange(1, 30));
        break;
      case 3:
        file = file.substr(0, at) + Framed(file.substr(at));
        break;
      default:
        if (at < file.size()) file[at] ^= 1;
    }
  }
  // The records and the gaps together are the file.
  const Salvaged found(file);
  std::string rebuilt;
  for (const std::string& record : found.records) rebuilt += Framed(record);
  uint64_t cut_out = 0;
  for (const Gap& gap : found.gaps) {
    Require(gap.begin < gap.end && gap.sound_bytes == gap.begin - cut_out && gap.records != 0);
    rebuilt.insert(gap.begin, file, gap.begin, gap.end - gap.begin);
    cut_out += gap.end - gap.begin;
  }
  Require(rebuilt == file);
  return 0;
}
