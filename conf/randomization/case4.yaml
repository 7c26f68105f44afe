# Spectral exponents are scaled pixel by pixel.
amplitude: none
exponent: pixel
dust_temperature: none
