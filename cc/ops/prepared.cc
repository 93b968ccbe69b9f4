#include "cc/ops/prepared.h"

#include <algorithm>

namespace tfs {
namespace {

using Release = void (*)(void* data, size_t bytes, void*);

void ReleaseNumbers(void* data, size_t, void*) { BlockPool::GiveBack()(static_cast<char*>(data)); }

void ReleaseStrings(void* data, size_t bytes, void*) {
  TF_TString* const strings = static_cast<TF_TString*>(data);
  for (size_t i = 0; i < bytes / sizeof(TF_TString); ++i) TF_StringDealloc(&strings[i]);
  ReleaseNumbers(data, bytes, nullptr);
}

Release ReleaseFor(TF_DataType type) { return type == TF_STRING ? ReleaseStrings : ReleaseNumbers; }

}  // namespace

Prepared::Prepared(BlockPool& pool, TF_DataType type, int64_t first_dim, size_t bytes)
    : block_(pool.Take(bytes)), type_(type), first_dim_(first_dim), bytes_(bytes) {
  if (type != TF_STRING) return;
  TF_TString* const strings = reinterpret_cast<TF_TString*>(data());
  for (size_t i = 0; i < bytes / sizeof(TF_TString); ++i) TF_StringInit(&strings[i]);
}

Prepared& Prepared::operator=(Prepared&& other) noexcept {
  std::swap(block_, other.block_);
  std::swap(type_, other.type_);
  std::swap(first_dim_, other.first_dim_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Prepared::~Prepared() {
  if (block_ != nullptr) ReleaseFor(type_)(block_.release(), bytes_, nullptr);
}

Status Prepared::GiveTo(Call& call, int index, const std::vector<int64_t>& other_dims) && {
  int64_t dims[1 + kMaxOtherDims];
  dims[0] = first_dim_;
  std::copy(other_dims.begin(), other_dims.end(), dims + 1);
  const Tensor tensor(TF_NewTensor(type_, dims, 1 + other_dims.size(), block_.release(), bytes_,
                                   ReleaseFor(type_), nullptr));
  return call.SetOutput(index, tensor);
}

}  // namespace tfs
