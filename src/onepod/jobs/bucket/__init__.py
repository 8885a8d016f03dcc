"""Jobs as their hosts have left them in the pod's bucket."""
