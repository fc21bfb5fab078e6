# 768 -> N -> 1 from White's view. It does not know whose move it is, and so takes the dense row view.
perspectives: false
activation: crelu
