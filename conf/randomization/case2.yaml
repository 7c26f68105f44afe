# The template as it is.
amplitude: none
exponent: none
dust_temperature: none
