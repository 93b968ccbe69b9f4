// Views whose records are spliced from stretches of other records: windows, and packed rows.

#ifndef TFS_CC_VIEW_SEGMENTED_H_
#define TFS_CC_VIEW_SEGMENTED_H_

#include "cc/view/splicer.h"

namespace tfs {

// Sets the number of items in each of these rows. All the keys must agree in it.
Status MeasureLengths(const SharedRecords& base, const std::vector<CutKey>& keys, Range rows,
                      int32_t* lengths);

// The segmenter must have been given the lengths of all the base's rows.
Status Segmented(SharedRecords base, Recipe recipe, std::unique_ptr<Segmenter> segmenter,
                 SharedRecords* view);

}  // namespace tfs

#endif  // TFS_CC_VIEW_SEGMENTED_H_
