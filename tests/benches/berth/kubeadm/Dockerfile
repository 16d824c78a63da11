# The baseline's node and its components' images. All are Berth's image, so both sides run the same programs.
ARG IMAGE=berth:local
FROM $IMAGE AS component
USER 0:0
ENTRYPOINT []

FROM component AS pause
ENTRYPOINT ["catatonit", "-P"]

# kubeadm's own Corefile needs a newer CoreDNS than the stand-in's.
FROM component AS coredns
RUN printf '.:53 {\n health\n ready\n kubernetes cluster.local\n}\n' >/Corefile
ENTRYPOINT ["sh", "-c", "exec coredns -conf /Corefile"]
