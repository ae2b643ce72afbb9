#pragma once

#include <type_traits>
#include <typeinfo>

namespace longarm::fabric {

/// A fabric's own object, which a caller has handed back by its interface. Throws `std::bad_cast` if it is another's.
template <class Own, class Interface>
Own& downcast(Interface& object) {
  static_assert(std::is_final_v<Own>);
  if (typeid(object) != typeid(Own)) throw std::bad_cast();
  return static_cast<Own&>(object);
}

}  // namespace longarm::fabric
