#include "cc/ops/tensorflow_file.h"

#include <utility>

#include "cc/ops/kernel.h"

namespace tfs {
namespace {

class TensorFlowFile : public File {
 public:
  explicit TensorFlowFile(std::string path) : path_(std::move(path)) {}

  // The C API frees a handle only by closing it.
  ~TensorFlowFile() override {
    if (handle_ != nullptr) TF_CloseWritableFile(handle_, status_.get());
  }

  Status Open() {
    TF_NewWritableFile(path_.c_str(), &handle_, status_.get());
    return Result();
  }

  Status Append(std::string_view bytes) override {
    TF_AppendWritableFile(handle_, bytes.data(), bytes.size(), status_.get());
    return Result();
  }

  Status Close() override {
    TF_CloseWritableFile(std::exchange(handle_, nullptr), status_.get());
    return Result();
  }

 private:
  // The code is dropped: "file too large" is OUT_OF_RANGE, which would end a loop in silence.
  Status Result() const {
    if (status_.ok()) return {};
    return Status(Code::kUnknown, Concat(path_, ": ", status_.ToStatus().message()));
  }

  const std::string path_;
  TF_WritableFileHandle* handle_ = nullptr;
  TfStatus status_;
};

}  // namespace

Status OpenTensorFlowFile(const std::string& path, std::unique_ptr<File>* file) {
  auto opened = std::make_unique<TensorFlowFile>(path);
  TFS_RETURN_IF_ERROR(opened->Open());
  *file = std::move(opened);
  return {};
}

}  // namespace tfs
