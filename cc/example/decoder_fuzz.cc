// Decodes arbitrary records for arbitrary requests. A record must decode as its plain form does,
// and the survey and the decoder must agree about what it holds.

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>

#include "cc/example/canonical.h"
#include "cc/example/decoder_testing.h"
#include "cc/example/survey.h"

namespace tfs {
namespace {

constexpr int kTypes[] = {9, 1, 7, 2, 3, 4, 5, 6, 8, 10, 14, 17, 18, 19, 22, 23};
const char* const kKeys[] = {"a", "", "a key of more than 16 bytes", "a key of more than 16 bytez",
                             "a/float64"};

void Require(bool holds) {
  if (!holds) std::abort();
}

// Five nested lengths seldom agree by chance, so this makes them agree around arbitrary bytes.
class Input : public FuzzedDataProvider {
 public:
  using FuzzedDataProvider::FuzzedDataProvider;

  int UpTo(int most) { return ConsumeIntegralInRange(0, most); }

  std::string Record() {
    std::string record = Noise();
    for (int maps = UpTo(2); maps > 0; --maps) {
      const bool is_list = ConsumeBool();
      std::string map = Noise();
      for (int entries = UpTo(3); entries > 0; --entries) {
        std::string value = is_list ? Noise() : List();
        for (int steps = is_list ? UpTo(2) : 0; steps > 0; --steps) value += FieldOf(1, List());
        const std::string key = FieldOf(1, kKeys[UpTo(4)]);
        map += FieldOf(1, key + FieldOf(2, value) + Noise());
      }
      if (ConsumeBool()) map.insert(ConsumeBool() ? 0 : map.size(), Float64Entries(is_list));
      record += FieldOf(1 + is_list, map);
    }
    return record;
  }

 private:
  std::string Noise() { return UpTo(15) == 15 ? ConsumeRandomLengthString(200) : ""; }

  // Floats and exact values that agree, in either order. Arbitrary bytes seldom would.
  std::string Float64Entries(bool is_list) {
    std::string rounded, exact;
    for (int steps = is_list ? UpTo(2) : 1; steps > 0; --steps) {
      std::string doubles = ConsumeBytesAsString(8 * UpTo(9));
      std::string floats(doubles.size() / 8 * 4, 0);
      NarrowToFloat32(doubles.data(), doubles.size() / 8, floats.data());
      doubles += Noise();
      const std::string list = FieldOf(2, FieldOf(1, floats)),
                        bytes = FieldOf(1, FieldOf(1, doubles));
      rounded += is_list ? FieldOf(1, list) : list;
      exact += is_list ? FieldOf(1, bytes) : bytes;
    }
    rounded = EntryOf("a", rounded);
    exact = EntryOf("a/float64", exact);
    return ConsumeBool() ? rounded + exact : exact + rounded;
  }

  std::string List() {
    const int kind = UpTo(3);
    if (kind == 0) return Noise();
    const std::string values = FieldOf(1, ConsumeBytesAsString(UpTo(1) ? UpTo(1200) : UpTo(8)));
    const std::string list = FieldOf(kind, values + Noise());
    return list + Noise();
  }
};

void CompareWithPlainForm(const std::vector<Request>& requests,
                          const std::vector<std::string>& records) {
  std::unique_ptr<Decoder> decoder;
  if (!Decoder::Create(requests, &decoder).ok()) return;
  std::vector<Decoded> found, expected;
  const Status status = DecodeAll(*decoder, records, &found);
  Require(status.ok() || status.code() == Code::kInvalidArgument);
  const bool lists = std::any_of(requests.begin(), requests.end(),
                                 [](const Request& request) { return request.feature.is_list; });
  std::vector<std::string> plain;
  for (const std::string& record : records) {
    // The decoder may still accept it, if the damage is in a value that was not asked for.
    if (!Canonicalize(record, lists, &plain.emplace_back())) return;
  }
  const Status plain_status = DecodeAll(*decoder, plain, &expected, 0);
  Require(std::string_view(status.message()) == plain_status.message() && found == expected);
}

void CompareWithSurvey(const std::string& record) {
  Survey survey;
  std::string plain;
  const bool sound = survey.Add(record).ok();
  Require(sound == Canonicalize(record, true, &plain));
  if (!sound) return;
  for (const KeySummary& key : survey.keys()) {
    const ValueType type = key.kinds == 2   ? ValueType::kString
                           : key.kinds == 4 ? ValueType::kFloat32
                                            : ValueType::kInt64;
    const Request request = {{key.key, type, false, key.is_list}, Request::kAnySize, true};
    std::unique_ptr<Decoder> decoder;
    std::vector<Decoded> columns;
    Require(Decoder::Create({request}, &decoder).ok());
    const bool one_kind = __builtin_popcount(key.kinds) <= 1;
    Require(DecodeAll(*decoder, {record}, &columns).ok() == one_kind);
    if (!one_kind) continue;
    const auto& offsets = key.is_list ? columns[0].step_offsets : columns[0].row_offsets;
    uint64_t most = 0;
    for (size_t i = 1; i < offsets.size(); ++i) {
      most = std::max<uint64_t>(most, offsets[i] - offsets[i - 1]);
    }
    Require(most == key.most && columns[0].present[0] == key.records);
  }
}

}  // namespace
}  // namespace tfs

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tfs;
  Input input(data, size);
  std::vector<Request> requests(1 + input.UpTo(2));
  for (Request& request : requests) {
    request.feature = {kKeys[input.UpTo(3)], static_cast<ValueType>(input.PickValueInArray(kTypes)),
                       input.UpTo(3) == 3, input.UpTo(3) == 3};
    if (!request.feature.is_list) request.size = input.PickValueInArray({-1, 1, 0, 2, 9, 600});
    request.feature.exact = !input.ConsumeBool();
    request.optional = !input.ConsumeBool();
  }
  std::vector<std::string> records(1 + input.UpTo(2));
  for (std::string& record : records) {
    record = input.Record();
    CompareWithSurvey(record);
  }
  CompareWithPlainForm(requests, records);
  return 0;
}
