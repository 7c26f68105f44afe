# Independent between pixels, at each band's depth.
kind: white
level: 1.0  # multiplies the amplitude; 0 is no noise
