#include "rail/gpu_path.h"

#include "rail/services.h"

namespace polyrail::rail {

Traffic& GpuPath::traffic() const { return services.gpu_traffic(); }

}  // namespace polyrail::rail
