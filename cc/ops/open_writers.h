// The C API has no stable resources, so Python and the ops find a writer by a number.

#ifndef TFS_CC_OPS_OPEN_WRITERS_H_
#define TFS_CC_OPS_OPEN_WRITERS_H_

#include <cstdint>
#include <memory>

#include "cc/record/writer.h"

namespace tfs {

// Handles are random, so a graph that was saved by another process reaches no writer here.
int64_t AddWriter(std::shared_ptr<RecordWriter> writer);
Status FindWriter(int64_t handle, std::shared_ptr<RecordWriter>* writer);
void RemoveWriter(int64_t handle);

// Checks the sizes, and makes errors count rows from the start of the output.
Status AppendExamples(RecordWriter& writer, const Plan& plan, Batch& batch);

}  // namespace tfs

#endif  // TFS_CC_OPS_OPEN_WRITERS_H_
