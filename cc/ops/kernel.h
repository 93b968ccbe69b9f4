// Owning wrappers around TensorFlow's C API, and the registration of an op with its kernel.

#ifndef TFS_CC_OPS_KERNEL_H_
#define TFS_CC_OPS_KERNEL_H_

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cc/base/status.h"
#include "cc/ops/c_api.h"

namespace tfs {

class TfStatus {
 public:
  TF_Status* get() const { return status_.get(); }
  bool ok() const { return TF_GetCode(get()) == TF_OK; }
  Status ToStatus() const;
  TF_Status* Set(const Status& status);

 private:
  std::unique_ptr<TF_Status, decltype(&TF_DeleteStatus)> status_{TF_NewStatus(), TF_DeleteStatus};
};

class Tensor {
 public:
  explicit Tensor(TF_Tensor* tensor = nullptr) : tensor_(tensor) {}

  TF_Tensor* get() const { return tensor_.get(); }
  TF_DataType type() const { return TF_TensorType(tensor_.get()); }
  int rank() const { return TF_NumDims(tensor_.get()); }
  int64_t dim(int index) const { return TF_Dim(tensor_.get(), index); }
  // The product of the dimensions from `first_dim` on.
  int64_t Count(int first_dim = 0) const;

  template <typename T>
  T* data() const {
    return static_cast<T*>(TF_TensorData(tensor_.get()));
  }

  // Views of a string tensor's elements, valid as long as the tensor.
  std::vector<std::string_view> Strings() const;

 private:
  struct Delete {
    void operator()(TF_Tensor* tensor) const { TF_DeleteTensor(tensor); }
  };
  std::unique_ptr<TF_Tensor, Delete> tensor_;
};

// Reads a node's attributes. After a failure, it returns empty values and keeps the error.
class Attributes {
 public:
  explicit Attributes(TF_OpKernelConstruction* context) : context_(context) {}

  bool Bool(const char* name);
  int64_t Int(const char* name);
  std::string String(const char* name);
  std::vector<int64_t> Ints(const char* name);
  std::vector<TF_DataType> Types(const char* name);
  std::vector<std::string> Strings(const char* name);

  Status status() const { return status_.ToStatus(); }

 private:
  struct Size {
    int32_t items = 0;
    int32_t bytes = 0;
  };
  Size SizeOf(const char* name);

  TF_OpKernelConstruction* context_;
  TfStatus status_;
};

// One run of a kernel.
class Call {
 public:
  explicit Call(TF_OpKernelContext* context) : context_(context) {}

  Status Input(int index, Tensor* tensor);
  Status Output(int index, TF_DataType type, const int64_t* dims, int rank, Tensor* tensor);
  Status Output(int index, TF_DataType type, std::initializer_list<int64_t> dims, Tensor* tensor) {
    return Output(index, type, dims.begin(), dims.size(), tensor);
  }
  Status SetOutput(int index, const Tensor& tensor);
  void Fail(const Status& status) { TF_OpKernelContext_Failure(context_, status_.Set(status)); }

 private:
  TF_OpKernelContext* context_;
  TfStatus status_;
};

struct OpDefinition {
  const char* name;
  std::vector<const char*> inputs;
  std::vector<const char*> outputs;
  std::vector<const char*> attributes;
  bool stateful = false;
};

void RegisterOp(const OpDefinition& op, void* (*create)(TF_OpKernelConstruction*),
                void (*compute)(void*, TF_OpKernelContext*), void (*destroy)(void*));

// Registers an op and its CPU kernel, which has `Status Init(Attributes&)` and
// `Status Compute(Call&) const`. Returns a value so that it can initialise a static.
template <typename Kernel>
bool Register(const OpDefinition& op) {
  RegisterOp(
      op,
      [](TF_OpKernelConstruction* context) -> void* {
        std::unique_ptr<Kernel> kernel;
        const Status status = Guarded([&] {
          kernel = std::make_unique<Kernel>();
          Attributes attributes(context);
          return kernel->Init(attributes);
        });
        if (!status.ok()) TF_OpKernelConstruction_Failure(context, TfStatus().Set(status));
        return kernel.release();
      },
      [](void* kernel, TF_OpKernelContext* context) {
        Call call(context);
        const Status status = Guarded([&] { return static_cast<Kernel*>(kernel)->Compute(call); });
        if (!status.ok()) call.Fail(status);
      },
      [](void* kernel) { delete static_cast<Kernel*>(kernel); });
  return true;
}

}  // namespace tfs

#endif  // TFS_CC_OPS_KERNEL_H_
