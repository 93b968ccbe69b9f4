// Decodes any bytes as packed items. The first bytes choose the request, and how the rest is used:
// as a whole record, or as an item that is put into a record, as it is or after deflating it.

#include <cstdlib>

#include "cc/example/decoder_testing.h"

namespace tfs {
namespace {

constexpr int kTypes[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 14, 17, 18, 19, 22, 23};
constexpr size_t kChoiceBytes = 5;

std::vector<Request> RequestsFor(const uint8_t* choice) {
  const auto type = static_cast<ValueType>(kTypes[choice[0] % 16]);
  const auto bit = [choice](int n) { return (choice[1] >> n & 1) != 0; };
  Packing packing = {
      static_cast<Packing::Codec>(1 + choice[0] / 16 % 3), bit(0), bit(1), bit(2), {}};
  for (int axis = 0; axis < choice[2] % 4; ++axis) {
    packing.dims.push_back((choice[2] >> (2 + 2 * axis) & 3) - 1);
  }
  const int64_t size = bit(3) ? choice[3] % 8 : Request::kAnySize;
  std::vector<Request> requests = {
      {{"x", type, type != ValueType::kString, bit(4)}, size, bit(5), packing}};
  if (packing.has_shapes) requests.push_back({{"s", ValueType::kInt64, false, bit(4)}});
  return requests;
}

std::string RecordFor(const uint8_t* choice, const Request& request, std::string bytes) {
  if (choice[4] % 4 == 0) return bytes;
  if (choice[4] % 4 == 2) bytes = Deflated(bytes);
  if (choice[4] % 4 == 3) bytes = "\x08" + VarintOf(static_cast<int>(request.feature.type)) + bytes;
  std::string items, sizes;
  for (int i = 0; i <= choice[4] / 4 % 2; ++i) {
    items += FieldOf(1, bytes);
    sizes += std::string(request.packing.dims.size(), choice[3] / 8);
  }
  if (request.feature.is_list) return FieldOf(2, EntryOf("x", FieldOf(1, FieldOf(1, items))));
  return FieldOf(1, EntryOf("x", FieldOf(1, items)) + EntryOf("s", FieldOf(3, FieldOf(1, sizes))));
}

void Run(const uint8_t* choice, const std::string& bytes) {
  const std::vector<Request> requests = RequestsFor(choice);
  std::unique_ptr<Decoder> decoder;
  if (!Decoder::Create(requests, &decoder).ok()) return;
  const std::string record = RecordFor(choice, requests[0], bytes);
  std::vector<Decoded> first, second;
  const Status status = DecodeAll(*decoder, {record}, &first);
  if (status.code() == Code::kInternal) abort();
  if (!status.ok()) return;
  // No result may depend on what the memory held, or on an earlier batch.
  if (!DecodeAll(*decoder, {record}, &second, '\0').ok() || !(first == second)) abort();
  for (size_t i = 0; i < requests.size(); ++i) {
    if (requests[i].size != Request::kAnySize) continue;
    const Decoded& column = first[i];
    const auto& offsets = requests[i].has_steps() ? column.step_offsets : column.row_offsets;
    if (offsets.back() != decoder->columns()[i].num_values()) abort();
  }
}

}  // namespace
}  // namespace tfs

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < tfs::kChoiceBytes) return 0;
  tfs::Run(data, std::string(data + tfs::kChoiceBytes, data + size));
  return 0;
}
