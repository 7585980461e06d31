#pragma once

#include "../half.h"

using __half = Half<5>;
