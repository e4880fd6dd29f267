/* Lets one include path, this folder, serve both the interface and the sources. */
#include "include/hetreg.h"
