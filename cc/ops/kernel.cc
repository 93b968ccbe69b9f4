#include "cc/ops/kernel.h"

#include <algorithm>

namespace tfs {

Status TfStatus::ToStatus() const {
  if (ok()) return {};
  return Status(static_cast<Code>(TF_GetCode(get())), TF_Message(get()));
}

TF_Status* TfStatus::Set(const Status& status) {
  TF_SetStatus(get(), static_cast<TF_Code>(status.code()), status.message());
  return get();
}

int64_t Tensor::Count(int first_dim) const {
  // Unsigned, because the last dimensions of an empty tensor can multiply to anything.
  uint64_t count = 1;
  for (int d = first_dim, end = rank(); d < end; ++d) count *= dim(d);
  return count;
}

std::vector<std::string_view> Tensor::Strings() const {
  std::vector<std::string_view> views(Count());
  const TF_TString* string = data<TF_TString>();
  for (std::string_view& view : views) {
    view = {TF_StringGetDataPointer(string), TF_StringGetSize(string)};
    ++string;
  }
  return views;
}

Attributes::Size Attributes::SizeOf(const char* name) {
  Size size;
  if (status_.ok()) {
    TF_OpKernelConstruction_GetAttrSize(context_, name, &size.items, &size.bytes, status_.get());
  }
  return {std::max(size.items, 0), std::max(size.bytes, 0)};
}

bool Attributes::Bool(const char* name) {
  TF_Bool value = 0;
  if (status_.ok()) TF_OpKernelConstruction_GetAttrBool(context_, name, &value, status_.get());
  return value;
}

int64_t Attributes::Int(const char* name) {
  int64_t value = 0;
  if (status_.ok()) TF_OpKernelConstruction_GetAttrInt64(context_, name, &value, status_.get());
  return value;
}

std::string Attributes::String(const char* name) {
  std::string value(SizeOf(name).bytes, '\0');
  if (!value.empty()) {
    TF_OpKernelConstruction_GetAttrString(context_, name, value.data(), value.size(),
                                          status_.get());
  }
  return value;
}

std::vector<int64_t> Attributes::Ints(const char* name) {
  std::vector<int64_t> values(SizeOf(name).items);
  if (!values.empty()) {
    TF_OpKernelConstruction_GetAttrInt64List(context_, name, values.data(), values.size(),
                                             status_.get());
  }
  return values;
}

std::vector<TF_DataType> Attributes::Types(const char* name) {
  std::vector<TF_DataType> values(SizeOf(name).items);
  if (!values.empty()) {
    TF_OpKernelConstruction_GetAttrTypeList(context_, name, values.data(), values.size(),
                                            status_.get());
  }
  return values;
}

std::vector<std::string> Attributes::Strings(const char* name) {
  const Size size = SizeOf(name);
  if (size.items == 0) return {};
  std::vector<char*> starts(size.items);
  std::vector<size_t> lengths(size.items);
  std::string storage(size.bytes, '\0');
  TF_OpKernelConstruction_GetAttrStringList(context_, name, starts.data(), lengths.data(),
                                            size.items, storage.data(), storage.size(),
                                            status_.get());
  std::vector<std::string> values;
  for (int i = 0; i < size.items && status_.ok(); ++i) values.emplace_back(starts[i], lengths[i]);
  return values;
}

Status Call::Input(int index, Tensor* tensor) {
  TF_Tensor* input = nullptr;
  TF_GetInput(context_, index, &input, status_.get());
  *tensor = Tensor(input);
  return status_.ToStatus();
}

Status Call::Output(int index, TF_DataType type, const int64_t* dims, int rank, Tensor* tensor) {
  // The size in bytes is unused: TensorFlow works it out from the type and the dimensions.
  *tensor = Tensor(TF_AllocateOutput(context_, index, type, dims, rank, 0, status_.get()));
  return status_.ToStatus();
}

Status Call::SetOutput(int index, const Tensor& tensor) {
  TF_SetOutput(context_, index, tensor.get(), status_.get());
  return status_.ToStatus();
}

void RegisterOp(const OpDefinition& op, void* (*create)(TF_OpKernelConstruction*),
                void (*compute)(void*, TF_OpKernelContext*), void (*destroy)(void*)) {
  TF_OpDefinitionBuilder* builder = TF_NewOpDefinitionBuilder(op.name);
  for (const char* spec : op.inputs) TF_OpDefinitionBuilderAddInput(builder, spec);
  for (const char* spec : op.outputs) TF_OpDefinitionBuilderAddOutput(builder, spec);
  for (const char* spec : op.attributes) TF_OpDefinitionBuilderAddAttr(builder, spec);
  // TensorFlow 2.16 ignores the argument: any call makes the op stateful.
  if (op.stateful) TF_OpDefinitionBuilderSetIsStateful(builder, true);
  // A C shape function cannot read the attributes that decide the shape, so Python sets it.
  TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, TF_ShapeInferenceContextSetUnknownShape);
  // Both calls only queue the registration; TensorFlow reports a failure to whoever loads us.
  TfStatus status;
  TF_RegisterOpDefinition(builder, status.get());
  TF_RegisterKernelBuilder(op.name, TF_NewKernelBuilder(op.name, "CPU", create, compute, destroy),
                           status.get());
}

}  // namespace tfs
