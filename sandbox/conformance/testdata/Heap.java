import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;

/** Checks arrays, objects and native buffers while replacing them. Collections shrink the heap between rounds. */
public class Heap {
    record Slot(long[] words, List<String> names, ByteBuffer direct) {
        int checksum() {
            return Arrays.hashCode(words) ^ names.hashCode() ^ direct.hashCode();
        }
    }

    static final Slot[] slots = new Slot[64];
    static final int[] checksums = new int[slots.length];

    static void fill(int i, String value) {
        Random random = new Random(value.hashCode() * 1000L + i);
        long[] words = new long[10 << random.nextInt(16)];
        for (int j = 0; j < words.length; j++) {
            if (words[j] != 0) throw new AssertionError("fresh memory is not zero");
            words[j] = random.nextLong();
        }
        ByteBuffer direct = ByteBuffer.allocateDirect(200_000);
        for (int j = 0; j < direct.capacity(); j += 1000) direct.putLong(j, random.nextLong());
        slots[i] = new Slot(words, random.ints(1000).mapToObj(n -> value + n).toList(), direct);
        checksums[i] = slots[i].checksum();
    }

    static void put(String value) {
        Random random = new Random(value.hashCode());
        for (int round = 0; round < 2; round++) {
            random.ints(24, 0, slots.length).forEach(i -> slots[i] = null);
            System.gc();
            IntStream.range(0, slots.length).parallel().filter(i -> slots[i] == null).forEach(i -> fill(i, value));
        }
    }

    static void verify() {
        for (int i = 0; i < slots.length; i++) {
            if (slots[i].checksum() != checksums[i]) throw new AssertionError("slot " + i + " has changed");
        }
    }

    public static void main(String[] args) throws Exception {
        String value = "start";
        put(value);
        System.out.println("ready");
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; value = line) {
            verify();
            put(line);
            verify();
            System.out.println("was " + value);
        }
    }
}
