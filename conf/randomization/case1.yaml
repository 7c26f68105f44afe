# Each component's spectral exponent is scaled by one draw for the whole sky.
amplitude: none
exponent: sky
dust_temperature: none
