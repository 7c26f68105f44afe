# Amplitudes are scaled pixel by pixel.
amplitude: pixel
exponent: none
dust_temperature: none
