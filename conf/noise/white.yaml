# Independent between pixels, at each band's depth, whatever its ell_knee.
kind: white
level: 1.0  # multiplies the amplitude; 0 is no noise
