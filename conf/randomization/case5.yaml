# Amplitudes and spectral exponents are scaled pixel by pixel.
amplitude: pixel
exponent: pixel
dust_temperature: none
