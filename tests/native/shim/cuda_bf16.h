#pragma once

#include "../half.h"

using __nv_bfloat16 = Half<8>;
