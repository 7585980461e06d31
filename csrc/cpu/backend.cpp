// Compiled once for each instruction set, with ODIN_ISA naming it. The table below is the only
// symbol that a build exports.
#include "bumps.h"
#include "complete.h"
#include "decode.h"
#include "decode_backward.h"
#include "filter.h"
#include "finish.h"
#include "forward.h"
#include "gram.h"
#include "ridges.h"
#include "sweep.h"
#include "train.h"

#define ODIN_QUOTE_TOKEN(token) #token
#define ODIN_QUOTE(macro) ODIN_QUOTE_TOKEN(macro)

namespace odin {
namespace {
bool any_shape(const Problem&) { return true; }
}  // namespace

namespace ODIN_ISA {
extern const Backend kBackend;
constexpr Backend kBackend{ODIN_QUOTE(ODIN_ISA),
                           decode,
                           decode_backward,
                           sweep,
                           errors,
                           gradient,
                           any_shape,
                           forward,
                           train,
                           filter,
                           bumps,
                           bump_table,
                           farthest,
                           gram,
                           ridges,
                           complete};
}  // namespace ODIN_ISA
}  // namespace odin
