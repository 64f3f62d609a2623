"""Sends CUDA tensors to a child, after a line on standard input says that the daemon is new."""

import torch


def echo(pipe, count):
    for _ in range(count):
        pipe.send(pipe.recv().cpu().numpy())


if __name__ == "__main__":
    data = [torch.randint(256, (1000 * n**3,), dtype=torch.uint8) for n in range(1, 23)]
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    ours.send(data[0].cuda())  # it stays in the pipe for now
    old = data[1].cuda()
    data[-1].cuda()  # its chunks stay, for the tensors to come
    print("ready", flush=True)
    input()

    child = context.Process(target=echo, args=(theirs, len(data)), daemon=True)
    child.start()
    theirs.close()
    arrived = [ours.recv()]
    for tensor in (old, *(each.cuda() for each in data[2:])):
        ours.send(tensor)
        arrived.append(ours.recv())
    child.join()
    print(sum(map(torch.equal, map(torch.from_numpy, arrived), data)), "arrived")
