// Feeds arbitrary bytes to the frame scanner and the Example survey.

#include <cstdlib>

#include "cc/example/survey.h"
#include "cc/frame/scanner.h"
#include "cc/write/source.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tfs;
  if (size < 2) return 0;
  const size_t piece = 1 + data[0];
  const std::string_view bytes(reinterpret_cast<const char*>(data) + 1, size - 1);
  Survey survey;
  const bool is_example = survey.Add(bytes).ok();

  // No fuzzer guesses a CRC, so the bytes go first as a sound record, then as they are.
  Buffer file;
  if (!StringSource({bytes}).Frame({0, 1}, &file).ok()) std::abort();
  file.Append(bytes);
  Scanner scanner([&](std::string_view record) { return survey.Add(record); });
  Status status;
  for (size_t at = 0; at < file.size() && status.ok(); at += piece) {
    status = scanner.Feed(std::string(file.view().substr(at, piece)));
  }
  if (status.ok()) status = scanner.Finish();
  if ((scanner.num_records() > 0) != is_example) std::abort();
  return 0;
}
