#ifndef TFS_CC_OPS_TENSORFLOW_FILE_H_
#define TFS_CC_OPS_TENSORFLOW_FILE_H_

#include "cc/record/file.h"

namespace tfs {

// A FileOpener for any of TensorFlow's file systems.
Status OpenTensorFlowFile(const std::string& path, std::unique_ptr<File>* file);

}  // namespace tfs

#endif  // TFS_CC_OPS_TENSORFLOW_FILE_H_
